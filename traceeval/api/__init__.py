"""What users call first: `connect`, a source, and a snapshot's menu of questions."""
