"""What a call asks for, as frozen values with their rules. No engine is known here."""
