"""One trace's prompts, answers, tool calls and documents, from spans of any dialect."""
