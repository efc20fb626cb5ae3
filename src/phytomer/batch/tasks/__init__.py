"""One task class for each batch command. They import the methods only when a job runs."""
