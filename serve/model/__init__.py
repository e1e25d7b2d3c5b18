"""The model server: its client, its errors, and what is known of each model."""
