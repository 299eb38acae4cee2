"""What-if runs on rows that one person may read. Nothing here is private."""
