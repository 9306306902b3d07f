"""The reports that the commands print, and the metrics."""
