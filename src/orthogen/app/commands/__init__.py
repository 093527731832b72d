"""What each analyst's command does. Each has its own module, so that it waits for no other's imports."""
