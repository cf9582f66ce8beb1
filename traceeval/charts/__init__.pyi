from .dragging import Widget as Widget
from .dragging import live_widget as live_widget
from .dragging import step_slider as step_slider
from .drawing import Chart as Chart
from .drawing import is_attended as is_attended
from .drawing import save_chart as save_chart
from .drawing import themed as themed
