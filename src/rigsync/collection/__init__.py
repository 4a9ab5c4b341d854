"""Many episodes as one table, which lists, filters, reports and the pages all ask."""
