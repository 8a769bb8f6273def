"""Development tools: the sandbox, its client, the demo and the test runner."""
