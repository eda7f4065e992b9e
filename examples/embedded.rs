//! A broker within a program: `cargo run --example embedded`.

use lanemq::{Broker, Config, Message};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let broker = Broker::start(Config::parse("listeners = []", &directory)?).await?;

    broker.send("trades", Message::text("buy 5").group("IBM")).await?;
    broker.send("trades", Message::text("buy 7").group("ARM")).await?;
    broker.send("trades", Message::text("cancel").group("ARM").priority(9)).await?;

    // The urgent message takes its group to the front, and still comes after that group's earlier one.
    let mut receiver = broker.receiver("trades", 1).await?;
    for _ in 0..3 {
        let trade = receiver.receive().await?;
        println!("{}: {}", trade.group().unwrap_or("no group"), String::from_utf8_lossy(trade.body()));
        trade.ack();
    }
    Ok(broker.stop().await?)
}
