"""Product images: originals, their renditions, and the jobs that refresh them."""
