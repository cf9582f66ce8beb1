"""The columns of the three tables, the attribute keys that fill them, and a team's settings."""
