"""What an operator needs: health, metrics, request logs, draining and several processes."""
