//! The Lambda function `checkout`: prices an order.

mod pricing;

use lambda_runtime::{Error, LambdaEvent, service_fn};

use pricing::{Order, Receipt};

async fn handle(event: LambdaEvent<Order>) -> Result<Receipt, Error> {
    let request = event.context.request_id;
    let order = event.payload;
    match pricing::price(&order) {
        Ok(receipt) => {
            println!("INFO {request} charged {} cents", receipt.total);
            Ok(receipt)
        }
        Err(reason) => {
            println!("ERROR {request} order {}: {reason}", order.id);
            Err(reason.into())
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    lambda_runtime::run(service_fn(handle)).await
}
