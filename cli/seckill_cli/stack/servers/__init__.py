"""One definition for each real server, shared by the local stack and the tests."""
