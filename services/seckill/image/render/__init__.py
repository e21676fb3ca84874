"""Decoding, resizing and encoding, with libvips."""
