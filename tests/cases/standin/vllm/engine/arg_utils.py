"""The agent reads this file to learn that --shutdown-timeout is known."""
