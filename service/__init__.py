"""From HTTP through the scheduler to the device."""
