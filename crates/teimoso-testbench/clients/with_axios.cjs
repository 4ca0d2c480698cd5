// One call through axios, with axios-retry's exponential backoff.
const axios = require("axios").default;
const axiosRetry = require("axios-retry").default;

axiosRetry(axios, { retries: 3, retryDelay: axiosRetry.exponentialDelay });

const method = process.argv[2];
const data = method === "POST" ? { amount: 100 } : undefined;
axios({ method, url: `${process.env.TEIMOSO_URL}/charges`, data }).catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
