"""What an event should have, as pure functions of its spec."""
