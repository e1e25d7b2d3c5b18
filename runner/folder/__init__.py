"""The run folder: its manifest and records, read and written."""
