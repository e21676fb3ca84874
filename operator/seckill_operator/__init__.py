"""The Kopf operator for SeckillEvent."""
