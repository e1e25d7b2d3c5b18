"""What ``cliphive run`` does with a folder of clips: one run, or a grid's cells and their rounds."""
