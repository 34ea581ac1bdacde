"""The searches for a calling convention. Each lists candidates, keeps those that run, and ranks them by behaviour."""
