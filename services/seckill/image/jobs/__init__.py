"""Publishing an image, and the queued work that follows: refreshes and CDN purges."""
