"""From a batch of attempts to winners that the broker holds."""
