// What the Node service does with an order: it passes it to the test, which may refuse it or keep it waiting.

/** @param {object} order */
export async function charge(order) {
  const response = await fetch(process.env.PAYMENTS_URL, { method: "POST", body: JSON.stringify(order) });
  if (!response.ok) throw new Error(`the payment failed with ${response.status}`);
}
