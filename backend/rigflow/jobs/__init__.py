"""What users ask for. Each job picks a flow and a list of terms."""
