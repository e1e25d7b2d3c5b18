"""The canary: one clip through the real path, to stop a bad set-up early."""
