"""What every other package needs: audio types, errors, tasks, logs, the hub, child processes."""
