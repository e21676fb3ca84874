"""What changes a stored order: payments, cancellations, refunds and the end of its hold."""
