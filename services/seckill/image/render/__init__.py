"""Making renditions, with libvips."""
