"""What an experiment can switch on for any algorithm whose learner trains on unrolls."""
