"""All the events of a release: following them, showing them and retiring them."""
