"""Read-only questions about the cluster. The rules and the reports both ask them, and so always agree."""
