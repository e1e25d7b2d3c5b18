"""The command line: a client of ``open_runner`` that alone sets up signals and logging."""
