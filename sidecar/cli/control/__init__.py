"""The commands that control a running group through its control topic."""
