"""gRPC, with the same rules on every hop: a credential, a deadline, trace context, and refusals as statuses."""
