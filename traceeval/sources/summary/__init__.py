"""Tables that already have one row per trace."""
