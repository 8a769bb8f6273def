"""`tools/test faults`: kills services during API calls, and checks that nothing stays stuck."""
