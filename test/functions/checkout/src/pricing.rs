//! Prices are in cents. Orders with the coupon `LOYAL15` fail, on purpose: attach and see why.

use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct Order {
    pub id: u32,
    pub items: Vec<Item>,
    pub coupon: Option<String>,
}

#[derive(Deserialize)]
pub struct Item {
    pub quantity: i64,
    pub price: i64,
}

#[derive(Serialize)]
pub struct Receipt {
    pub total: i64,
}

pub fn price(order: &Order) -> Result<Receipt, String> {
    let subtotal = subtotal(&order.items); // marker: entry
    let percent = order.coupon.as_deref().map_or(0, percent_off);
    let discount = subtotal * percent / 100;
    let total = subtotal - discount; // marker: every-request
    if total < 0 {
        return Err(format!("cannot charge {total} cents")); // marker: bad-value
    }
    Ok(Receipt { total })
}

fn subtotal(items: &[Item]) -> i64 {
    let mut sum = 0; // marker: callee
    for item in items {
        sum += item.quantity * item.price; // marker: fails
    }
    sum
}

fn percent_off(coupon: &str) -> i64 {
    match coupon {
        "WELCOME10" => 10,
        "SPRING20" => 20,
        // Imported from the loyalty system, which counts in basis points.
        "LOYAL15" => 1500,
        _ => 0,
    }
}
