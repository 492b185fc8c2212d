"""What each statistic keeps of some cells, and how it joins two such states."""
