"""The broker interface on Kafka."""
