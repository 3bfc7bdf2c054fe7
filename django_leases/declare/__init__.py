"""What users declare in code. Nothing here touches the database, so it may be imported before the models."""
