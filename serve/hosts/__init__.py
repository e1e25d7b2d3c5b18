"""Where a model server runs: attached, as a guarded process, or on a rented pod."""
