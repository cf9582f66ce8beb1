"""The three tables of a window: where they are kept, and when they are stale."""
