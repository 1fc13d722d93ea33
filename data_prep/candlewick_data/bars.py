COLUMNS = ("open", "high", "low", "close", "volume", "amount")
