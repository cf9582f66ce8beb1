"""What every package may use: files, YAML documents, versions, times and the workspace's folders."""
