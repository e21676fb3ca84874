"""What every process needs: settings, serving, telemetry, and the guards around calls."""
