"""What each database is asked to do. Nothing here imports a SQL driver, or does I/O of its own."""
