"""The report of `bench` in each format. `wording` holds the words and tables that they share."""
