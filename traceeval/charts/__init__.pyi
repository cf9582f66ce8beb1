from .dragging import Slider as Slider
from .drawing import Chart as Chart
from .drawing import is_saved_chart as is_saved_chart
from .drawing import save_chart as save_chart
from .drawing import themed as themed
