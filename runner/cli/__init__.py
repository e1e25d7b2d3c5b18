"""The command line: it runs the same tree as ``open_runner``, and alone sets up signals and logging."""
