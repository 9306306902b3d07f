"""Finds the accounts that have spent their monthly budget."""

from dataclasses import replace

from nodeward.core.transaction import Transaction


def find_spent(tx: Transaction) -> None:
    costs = tx.given.account_costs
    spent = tuple(name for name, limit in tx.spec.account_budgets.items() if costs.get(name, 0.0) >= limit)
    if spent != tx.fleet.spent_accounts:
        tx.fleet = replace(tx.fleet, spent_accounts=spent)
