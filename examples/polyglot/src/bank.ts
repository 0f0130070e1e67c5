export interface Deposit {
  account: string;
  amount: number;
  note: string;
}

/** An account's version counts its deposits, so a consumer can see that they come in order. */
export interface Deposited extends Deposit {
  version: number;
}

export interface Bank {
  /** Changes the account and enqueues a message about it, in one transaction. */
  deposit(deposit: Deposit): Promise<Deposited>;
  close(): Promise<void>;
}

export const topic = "accounts.deposited";

/** Keys span topics, so the prefix keeps account 7 from waiting behind order 7. */
export function keyOf(account: string): string {
  return `account-${account}`;
}
